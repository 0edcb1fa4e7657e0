# The federated DAG: private training on MovieLens 100K (GroupLens; see its README for the terms).
# Unpack that data set into data/ml-100k at the top of the repository, or point the three paths at your own ratings.
name: federated
warehouse: ../../build/federated
schedule: "0 3 * * 1"                  # weekly: epsilon bounds one training, and each further one spends it again
sources:
  impressions: {path: ../../data/ml-100k/u.data, header: [user_id, item_id, rating, time]}
  items:                               # private training takes its items from here, and never from the ratings
    path: ../../data/ml-100k/u.item
    encoding: latin-1
    delimiter: "|"
    header: [item_id, title, released, on_video, url, unknown, Action, Adventure, Animation, Children's, Comedy, Crime,
             Documentary, Drama, Fantasy, Film-Noir, Horror, Musical, Mystery, Romance, Sci-Fi, Thriller, War, Western]
  users:
    path: ../../data/ml-100k/u.user
    delimiter: "|"
    header: [user_id, age, gender, occupation, zip_code]
    attributes: [gender]
quality: {volume: null}
split: {by: hash}
model: {kind: federated, scale: [1, 5], privacy: {mode: central, epsilon: 8}}
gate:
  rules:
    - {metric: epsilon, max: 8}
    - {metric: rmse, max: 1.05}
    - {metric: rmse, by: user.gender, max_gap: 0.25}
airflow: {tasks: per_stage}
