# Three of the paper's ablations. `from-scratch` repeats runs of laptop/pen, and `alone` there is the control
# of the other two.
family: pen
measure_subtasks: false
train: {steps: 3000, eval_every: 250}
search: {low: 100, high: 2k, max_runs: 8}
tasks:
  pen: {train: {steps: 16000}, search: {low: 4k, high: 64k, limit: 256k, max_runs: 8}}
arms:
  loss-on-all: {train: {loss: all}, budgets: [16k, 64k], seeds: 1}
  shared-layers: {model: {share_layers: true}, budgets: [16k, 64k], seeds: 1}
  from-scratch: {task: pev}
  after-pen:
    task: pev
    start_from: {task: pen, budget: 64k}
    search: {low: 25, high: 500, max_runs: 8}
