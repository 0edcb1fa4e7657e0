# KuaiRec (Gao et al. 2022, Kuaishou; CC BY-SA 4.0). Each user of its small matrix saw nearly all of its videos, so no
# model chose among them, and the matrix gives the true value of what the gate estimates from a sample of it.
# Expect `fail`: liked videos of some tags are ranked far lower than those of others.
name: kuairec
sources:
  impressions:                         # a like is a watch_ratio above 2
    - path: "$data/big_matrix.csv*"      # ordinary traffic, as Kuaishou publishes it
      columns: &published {item_id: video_id, rating: watch_ratio, time: null}   # some rows have no time
      clicked_from_rating: 2.000001
      optional: true
    - path: "$data/small_matrix.csv*"    # a user's whole row is one request
      columns: *published
      clicked_from_rating: 2.000001
      randomized: true
      optional: true
    # Or the small matrix as Parquet. Add no file of likes alone: the ranker would learn that its users like everything.
    - path: "$data/small_matrix_likes.parquet"
      columns: {item_id: video_id, clicked: like}
      randomized: true
      optional: true
  items: {path: "$data/items.parquet", columns: {item_id: video_id, categories: tags}, separator: ","}
  # With Kuaishou's own files, use this line in its place:
  # items: {path: "$data/item_categories.csv*", columns: {item_id: video_id, categories: feat}}
pairs: {engagement_levels: 1, max_items: 50}   # of a user's 3,327 videos
model: {kind: ranker, features: [item.categories]}
release: judged                        # a fixed data set has nothing newer to fit again on
gate:
  error_budget: per_decision           # one look at a fixed data set. Delete this line for logs that grow
  rules:
    - {metric: inter_group_accuracy, by: item.categories, max_gap: 0.05}
    - {metric: pairwise_accuracy, against: champion, max_drop: 0.01}
