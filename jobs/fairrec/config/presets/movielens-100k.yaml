# MovieLens 100K (GroupLens; see its README for the terms). Few users rate on any one day, so it is split by hash.
name: movielens-100k
sources:
  impressions:
    path: "$data/u.data"
    clicked_from_rating: 4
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
model: {kind: deepmusic}               # a fifth of the films stand in for new ones
remedies:
  - {kind: floor, strength: 0.7}
gate:
  error_budget: per_decision           # one look at a fixed data set. Delete this line for logs that grow
  rules:
    - {metric: mdg_all, min: 0.15}     # ranking at random gives about 0.12
    - {metric: mdg_min20, min: 0.03, evidence: point, severity: warn}   # too few ratings a film for an interval
    - {metric: ndcg@10, against: champion, max_drop: 0.01}
