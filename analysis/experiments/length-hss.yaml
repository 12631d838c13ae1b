# Reference runs for replaying the rule of `steps: auto`.
family: hss
model: 50k
measure_subtasks: false
arms:
  never-ended: {train: {max_steps: 32k, stop_at: null}, budgets: [750, 1100, 1500, 3k], seeds: 1}
  twice-as-long: {train: {patience: 1}, budgets: [750, 1100, 2200], seeds: [1, 2]}
