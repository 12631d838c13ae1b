# Three of the paper's ablations, with the settings of laptop/pen.
family: pen
measure_subtasks: false
train: {steps: 4000, batch_size: 32, muon_learning_rate: 0.007, eval_every: 250}
search: {low: 2k, high: 64k, limit: 256k, parallel: 6, max_runs: 12}
arms:
  alone: {}
  loss-on-all: {train: {loss: all}}
  shared-layers: {model: {share_layers: true}}
  from-scratch: {task: pev, search: {low: 50, high: 4k, parallel: 6, max_runs: 12}}
  after-pen:
    task: pev
    start_from: {task: pen, budget: 64k}
    search: {low: 25, high: 2k, parallel: 6, max_runs: 12}
