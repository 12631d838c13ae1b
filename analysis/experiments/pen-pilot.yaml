# Which settings let direct training learn PEN from plentiful data?
family: pen
measure_subtasks: false
budgets: [64k]
seeds: [0]
train: {steps: 4000, eval_every: 250}
arms:
  short: {}
  long: {train: {steps: 12000}, seeds: 2}
  long-mixed: {train: {steps: 12000}, subtasks: 2k, mixing: samples}
  low-rate: {train: {muon_learning_rate: 0.007}}
  low-rate-long: {train: {muon_learning_rate: 0.007, steps: 12000}}
  low-rate-more-heads: {train: {muon_learning_rate: 0.007}, model: {heads: 4}, seeds: 2}
  low-rate-deeper: {train: {muon_learning_rate: 0.007}, model: {layers: 4, heads: 4}}
  high-rates: {train: {steps: 6000, muon_learning_rate: 0.04, learning_rate: 0.01, weight_decay: 0.03}, seeds: [1]}
  large-batch: {train: {steps: 3000, batch_size: 128}, seeds: [1]}
  loss-on-all: {train: {steps: 6000, loss: all}, seeds: [1]}
  three-hops: {train: {steps: 8000}, sizes: {hops: 3, pairs: 8}, seeds: [1]}
