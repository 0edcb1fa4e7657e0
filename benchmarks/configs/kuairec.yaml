# KuaiRec (Gao et al. 2022, Kuaishou; CC BY-SA 4.0), as three Parquet tables in data/ beside this file.
# A like is a watch_ratio above 2.
name: kuairec
sources:
  impressions:
    - path: data/big_matrix_likes.parquet      # ordinary traffic. It lists likes only, so every row is a click
      columns: {item_id: video_id}
    - path: data/small_matrix_likes.parquet    # these users saw all of these videos, so no model chose among them
      columns: {item_id: video_id, clicked: like}
      randomized: true
  items:
    path: data/items.parquet
    columns: {item_id: video_id, categories: tags}
    separator: ","
    attributes: [first_tag]
pairs: {engagement_levels: 1}
model: {kind: popular}
gate:
  error_budget: per_decision
  rules:
    - {metric: pairwise_accuracy, by: item.first_tag, min: 0.5}
