# A reference run for replaying the rule of `steps: auto`. It goes on for four times as long as the rule allows.
family: perm
sizes: {words: [4, 5]}
measure_subtasks: false
train: {patience: 2, max_steps: 16k}
budgets: [2k]
seeds: 1
