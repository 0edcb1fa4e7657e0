# Federated training on MovieLens 100K (GroupLens; see its README for the terms), judged on its errors by user group.
# The night simulates the clients, so it holds all the data in one place.
name: federated
sources:
  impressions:
    path: "$data/u.data"
    header: [user_id, item_id, rating, time]
  items:                               # private training takes its items from here, and never from the ratings
    path: "$data/u.item"
    encoding: latin-1
    delimiter: "|"
    header: [item_id, title, released, on_video, url, unknown, Action, Adventure, Animation, Children's, Comedy, Crime,
             Documentary, Drama, Fantasy, Film-Noir, Horror, Musical, Mystery, Romance, Sci-Fi, Thriller, War, Western]
  users:
    path: "$data/u.user"
    delimiter: "|"
    header: [user_id, age, gender, occupation, zip_code]
    attributes: [gender]
quality:
  volume: null                         # a day holds anything from one rating to thousands
split: {by: hash}
model: {kind: federated, scale: [1, 5]}
# For differential privacy, add `privacy: {mode: central, epsilon: 8}` to the model and the rule
# {metric: epsilon, max: 8}, give the remedy a fixed strength, and expect an rmse about 0.06 higher.
remedies:
  - {kind: fairness_scaling, by: user.gender, strength: auto}
gate:
  error_budget: per_decision           # one look at a fixed data set. Delete this line for logs that grow
  rules:
    - {metric: rmse, max: 1.0}
    - {metric: rmse, by: user.gender, max_gap: 0.25}       # 943 users cannot rule out a much smaller gap
    - {metric: rmse, by: user.activity, max_gap: 0.25}
