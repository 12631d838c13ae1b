# A reference run for replaying the rule of `steps: auto`, which ends it on a plateau after one flat doubling.
family: pen
measure_subtasks: false
train: {patience: 2, max_steps: 32k}
budgets: [1250]
seeds: 1
