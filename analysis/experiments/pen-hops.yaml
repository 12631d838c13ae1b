# How PEN's N* grows with the hops, at one length of input.
family: pen
measure_subtasks: false
sizes: {pairs: 10}
train: {steps: 6000, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
search: {low: 1k, high: 64k, limit: 256k, parallel: 6, max_runs: 12}
axes:
  sizes.hops: [1, 2, 3, 4]
