# The sample of the Open Bandit Dataset (Saito et al. 2020, ZOZO), as two Parquet tables in data/ beside this file,
# with the publisher's folders as the columns `policy` and `campaign`. It has 287 clicks, so expect `inconclusive`.
name: open-bandit
sources:
  timezone: Asia/Tokyo
  impressions:
    path: data/impressions.parquet
    columns:
      # There are no user ids. The visitors of one campaign who share all four features count as one user.
      user_id: &visitor [campaign, user_feature_0, user_feature_1, user_feature_2, user_feature_3]
      item_id: &item [policy, campaign, item_id]
      time: timestamp
      clicked: click
    randomized_when: {policy: random}
  items:
    path: data/items.parquet
    columns: {item_id: *item, categories: item_feature_1, numbers: [item_feature_0], kind: item_feature_3}
    attributes: [campaign, kind]
  users:
    path: data/impressions.parquet
    columns: {user_id: *visitor}
    attributes: [user_feature_0]
pairs: {engagement_levels: 1}
model: {kind: popular}
gate:
  error_budget: per_decision
  rules:
    - {metric: pairwise_accuracy, by: item.campaign, max_gap: 0.05}
