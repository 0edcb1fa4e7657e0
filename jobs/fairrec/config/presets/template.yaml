# A night for your own logs. Paths are relative to this file. Run it with `fairrec run -c fairrec.yaml`.
name: my_recommender
schedule: "0 2 * * *"
sources:
  timezone: UTC
  impressions:                         # a row for each item shown: CSV, Parquet, JSON, Delta and more
    path: "$data/impressions/{day}/*.parquet"
    columns:                           # our name: yours. Delete all that you lack but user_id and item_id
      user_id: user_id
      item_id: item_id
      request_id: request_id
      time: time
      position: position
      clicked: clicked
      # randomized: in_experiment      # marks the traffic that pairwise fairness is measured on
  # clicks: {path: "$data/clicks/{day}/*.parquet"}   # a log of its own, in place of `clicked`
  # users: {path: "$data/users.csv", attributes: [gender]}
  items:
    path: "$data/items.csv"
    columns: {item_id: item_id, categories: categories}
    attributes: [creator_size]         # the groups that rules can compare
model: auto                            # picks a model, weighs recent clicks more and takes in what is trending
gate:
  mode: observe                        # reports and never promotes. Delete this line once the bounds suit you
  rules:                               # after a night, `fairrec scan -c fairrec.yaml --suggest FILE` proposes bounds
    # Each group gets at least half of the exposure that its share of the clicks would earn it.
    - {name: exposure, owner: ranking team, metric: exposure_ratio@10, by: item.creator_size, min: 0.5}
    # No less fair than the model that is served. Let it block once there is one.
    - {metric: recall@10, by: item.creator_size, against: champion, max_gap_growth: 0.02, severity: warn}
    - {metric: miscalibration, by: user.taste, max_gap: 0.10, severity: warn}   # taste runs from G1, niche, to G10
    - {name: beats most-popular, metric: ndcg@10, against: baseline, max_drop: 0}   # which random lists do not
    - {name: keeps up, metric: ndcg@10, against: champion, max_drop: 2%}
