# How many steps does PEN need with the default recipe when data is plentiful?
family: pen
measure_subtasks: false
budgets: [64k]
seeds: [100, 101, 102, 103, 104, 105, 106, 107]
train: {max_steps: 16k}
