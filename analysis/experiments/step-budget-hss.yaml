# Does N* still fall beyond the default step budget?
family: hss
model: 50k
measure_subtasks: false
seeds: [300]
search: {low: 640, high: 2500, limit: 64k, precision: 1.5, min_runs: 6, max_runs: 10, parallel: 1}
compare_to: longer
arms:
  alone: {train: {max_steps: 16k}}
  longer: {train: {max_steps: 64k}}
