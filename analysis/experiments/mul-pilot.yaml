# Which settings let direct training learn MUL from plentiful data?
family: mul
measure_subtasks: false
budgets: [64k]
seeds: 1
model: {layers: 4, heads: 4}
data: {test_size: 800}
train: {steps: 4000, batch_size: 256, eval_every: 500}
arms:
  long-decay: {train: {steps: 6000, batch_size: 128, weight_decay: 0.02, decay_share: 0.9}}
  high-rates: {train: {muon_learning_rate: 0.04, learning_rate: 0.01}}
  half-decay: {train: {steps: 5000, decay_share: 0.5}}
  dmul: {task: dmul, budgets: [6400], train: {steps: 2500, batch_size: 64, decay_share: 0.5}}
  add: {task: add, train: {steps: 2500, batch_size: 64, decay_share: 0.5}}
