name: home_feed
sources:
  impressions: {path: "logs/impressions/{day}/*.parquet"}
  items: {path: logs/items.parquet, attributes: [creator_size]}
model: {kind: scores}
gate:
  mode: observe  # measures and reports, and neither blocks nor promotes. Delete this line to enforce the rules
  rules:
    - {metric: inter_group_accuracy, by: item.creator_size, max_gap: 0.4}  # wide, as only 1,000 users are simulated
    - {metric: ndcg@10, against: champion, max_drop: 0.03}
airflow: {tasks: per_stage}
