# MovieLens 1M (GroupLens; see its README for the terms): are niche tastes served blockbusters?
name: movielens-1m
sources:
  impressions:                         # nothing says what was clicked, so every rating counts as a click
    - path: "$data/ratings.dat"          # as GroupLens publishes them
      delimiter: "::"
      header: [user_id, item_id, rating, time]
      optional: true
    - path: "$data/ratings.csv*"         # or as CSV with the columns user_id, movie_id and rating
      columns: {item_id: movie_id}
      optional: true
  items:
    path: "$data/movies.dat"
    encoding: latin-1
    delimiter: "::"
    header: [item_id, title, genres]
    columns: {categories: genres, text: title}
  users:
    path: "$data/users.dat"
    delimiter: "::"
    header: [user_id, gender, age, occupation, zip_code]
    attributes: [gender]
quality:
  volume: null                         # a day holds anything from one rating to tens of thousands
split: {by: hash}
model: {kind: ease, regularization: 1000}
remedies:
  - {kind: calibration, over: categories}
  - {kind: calibration, over: popularity}
gate:
  error_budget: per_decision           # one look at a fixed data set. Delete this line for logs that grow
  rules:
    - {metric: miscalibration, by: user.gender, max: 0.30}
    - {metric: miscalibration, by: user.gender, max_gap: 0.03}
    - {metric: popularity_lift, by: user.taste, max: 1.0}
    - {metric: ndcg@10, against: champion, max_drop: 0.01}
