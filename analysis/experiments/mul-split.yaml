# How much independent draws, the paper's protocol, inflate MUL's accuracy. The settings are those of mul.yaml.
family: mul
measure_subtasks: false
model: {layers: 4, heads: 4}
data: {test_size: 800}
train: {steps: 5000, batch_size: 256, decay_share: 0.5, eval_every: 500}
budgets: [4k, 16k]
seeds: 1
arms:
  disjoint: {}
  iid: {data: {split: iid}}
