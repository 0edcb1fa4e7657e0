# KuaiRand-Pure (Gao et al. 2022, Kuaishou; CC BY-SA 4.0): impressions of short videos, split by time.
# Expect `inconclusive` at first: one day holds too few clicks on new videos to show that mdg_all is above its bound.
name: kuairand
sources:
  timezone: Asia/Shanghai              # days come from time_ms; the column `date` disagrees with it on a few rows
  impressions:
    - path: "$data/log_standard_*.csv*"
      columns: &log {item_id: video_id, time: time_ms, clicked: is_click, engagement: play_time_ms}
    - path: "$data/log_random_*.csv*"    # videos shown at random, which pair within one user and day
      columns: *log
      randomized: true
      optional: true
  items:
    path: "$data/video_features_basic_*.csv*"
    columns: {item_id: video_id, categories: tag, numbers: [video_duration]}
    separator: ","
  users:
    path: "$data/user_features_*.csv*"
    attributes: [user_active_degree]
split: {min_cold_items: 1000}          # all videos came out within three days, so a fifth stand in for new ones
model: {kind: dropoutnet}
remedies:
  - {kind: floor, strength: 0.7}
gate:
  rules:                               # most new videos get one to three clicks, too few for a rule on the tail
    - {metric: mdg_all, min: 0.04}     # ranking at random gives about 0.033
    - {metric: ndcg@10, against: champion, max_drop: 0.005}
