# Reference runs for replaying the rule of `steps: auto`. Each goes on for twice as long as the rule allows.
family: pen
measure_subtasks: false
train: {patience: 1}
budgets: [250, 500, 1k, 4k]
seeds: 1
