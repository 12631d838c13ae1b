# Which settings let direct training learn PEN from plentiful data?
family: pen
measure_subtasks: false
budgets: [64k]
seeds: 2
train: {steps: 4000, batch_size: 64, eval_every: 500}
arms:
  alone: {}
  mixed: {subtasks: {cpy: {budget: 4k, weight: 0.25}, rcpy: {budget: 4k, weight: 0.25}, pe: {budget: 4k, weight: 0.25}, pev: {budget: 4k, weight: 0.25}}}
axes:
  model.layers: [3, 4]
  model.heads: [2, 4]
  train.muon_learning_rate: [0.007, 0.02]
