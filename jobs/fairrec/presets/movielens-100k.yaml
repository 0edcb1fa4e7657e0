# MovieLens 100K (GroupLens; see its README for the terms). Few users rate on any one day, so it is split by hash.
name: movielens-100k
sources:
  impressions:                         # nothing says what was clicked, so every rating counts as a click
    path: "$data/u.data"
    header: [user_id, item_id, rating, time]
  items:
    path: "$data/u.item"
    encoding: latin-1
    delimiter: "|"
    header: [item_id, title, released, on_video, url, unknown, Action, Adventure, Animation, Children's, Comedy, Crime,
             Documentary, Drama, Fantasy, Film-Noir, Horror, Musical, Mystery, Romance, Sci-Fi, Thriller, War, Western]
    columns:
      text: title
      categories: [Action, Adventure, Animation, Children's, Comedy, Crime, Documentary, Drama, Fantasy, Film-Noir,
                   Horror, Musical, Mystery, Romance, Sci-Fi, Thriller, War, Western]
  users:
    path: "$data/u.user"
    delimiter: "|"
    header: [user_id, age, gender, occupation, zip_code]
    attributes: [gender]
quality:
  volume: null                         # a day holds anything from one rating to thousands
split: {by: hash}
model: {kind: heater}
remedies:
  - {kind: floor, strength: auto}
gate:
  rules:
    - {metric: mdg_all, min: 0.01}
    - {metric: ndcg@10, against: champion, max_drop: 0.01}
