# Two of the paper's ablations, with the settings of laptop/pen. `alone` is the control of `loss-on-all` and the
# first stage of `after-pen`, whose control is `pev` in laptop/pen.
family: pen
measure_subtasks: false
train: {steps: 3000, eval_every: 250}
budgets: [64k]
seeds: 2
tasks:
  pen: {train: {steps: 16000}}
arms:
  alone: {}
  loss-on-all: {train: {loss: all}}
  after-pen:
    task: pev
    start_from: {task: pen, budget: 64k}
    search: {low: 25, high: 500, max_runs: 8}
