name: home_feed
sources:
  impressions: {path: "logs/impressions/{day}/*.parquet"}
  items: {path: logs/items.parquet, attributes: [creator_size]}
model: {kind: scores}
gate:
  mode: observe  # measures and reports, and neither blocks nor promotes. Delete this line to enforce the rules
  error_budget: per_decision  # for the 1,000 simulated users. Delete this line with real logs
  rules:
    - {metric: inter_group_accuracy, by: item.creator_size, max_gap: 0.3}
    - {metric: ndcg@10, against: champion, max_drop: 0.03}
airflow: {tasks: per_stage}
