# Reference runs that never end early, for replaying the rule of `steps: auto`.
family: hss
model: 50k
train: {steps: auto, max_steps: 32k, stop_at: null}
measure_subtasks: false
budgets: [750, 1100, 1500, 3k]
seeds: 1
