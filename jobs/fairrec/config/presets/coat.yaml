# Coat (Schnabel et al. 2016): 290 users, 300 coats, and really randomized exposure. Non-commercial use only.
# It is small, so expect `inconclusive`: a gap of 0.05 cannot be ruled out on some hundred users.
name: coat
sources:
  # Two matrices of users × coats. A rating of 4 or 5 counts as a click, and the rating is its engagement.
  impressions:
    - path: "$data/train.ascii"          # coats that the users chose to rate
      format: matrix
      columns: {user_id: row, item_id: column, rating: value, engagement: value}
      clicked_from_rating: 4
    - path: "$data/test.ascii"           # 16 coats drawn at random for each user, which make one request
      format: matrix
      columns: {user_id: row, item_id: column, rating: value, engagement: value}
      clicked_from_rating: 4
      randomized: true
  items:
    path: "$data/user_item_features/item_features.ascii"
    format: one_hot
    header_file: "$data/user_item_features/item_features_map.txt"
    columns: {item_id: row, categories: jackettype, text: [gender, jackettype, color]}
    attributes: [gender]
  users:
    path: "$data/user_item_features/user_features.ascii"
    format: one_hot
    header_file: "$data/user_item_features/user_features_map.txt"
    columns: {user_id: row}
    attributes: [gender]
pairs: {engagement_levels: 1}
model: {kind: ranker, features: [item.gender, item.categories, user.gender]}
remedies:
  - {kind: pairwise, by: item.gender, strength: auto}
gate:
  error_budget: per_decision           # one look at a fixed data set. Delete this line for logs that grow
  rules:
    - {metric: inter_group_accuracy, by: item.gender, max_gap: 0.05}
    - {metric: pairwise_accuracy, against: champion, max_drop: 0.01}
