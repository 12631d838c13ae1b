# Which settings let direct training learn PEN from plentiful data?
family: pen
measure_subtasks: false
budgets: [64k]
seeds: 2
train: {steps: 4000, batch_size: 64, eval_every: 500}
arms:
  alone: {}
  deeper: {model: {layers: 4}}
  mixed: {subtasks: {cpy: {budget: 4k, weight: 0.25}, rcpy: {budget: 4k, weight: 0.25}, pe: {budget: 4k, weight: 0.25}, pev: {budget: 4k, weight: 0.25}}}
  four-hops: {sizes: {hops: 4, pairs: 10}}
axes:
  train.muon_learning_rate: [0.007, 0.02]
