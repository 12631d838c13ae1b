# How many steps does PEN need with the default recipe when data is plentiful?
family: pen
measure_subtasks: false
budgets: [64k]
seeds: [300, 301, 302, 303, 304, 305, 306, 307]
train: {max_steps: 16k}
