# Three of the paper's ablations. `alone` and `from-scratch` are the runs of laptop/pen.
family: pen
measure_subtasks: false
train: {steps: 4000, batch_size: 32, muon_learning_rate: 0.007, eval_every: 250}
search: {low: 4k, high: 32k, limit: 128k, max_runs: 8}
arms:
  alone: {}
  loss-on-all: {train: {loss: all}}
  shared-layers: {model: {share_layers: true}}
  from-scratch: {task: pev, search: {low: 100, high: 2k, max_runs: 8}}
  after-pen:
    task: pev
    start_from: {task: pen, budget: 64k}
    search: {low: 25, high: 500, max_runs: 8}
