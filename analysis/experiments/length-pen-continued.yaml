# The miss of length-pen.yaml that converged only at the cap, trained on from its best weights for as long again.
# Give it that sweep's folder with `--out`, so that the first stage is reused.
family: pen
measure_subtasks: false
budgets: [1k]
seeds: 1
arms:
  continued: {start_from: {task: pen, train: {patience: 1}}, train: {steps: 64k}}
