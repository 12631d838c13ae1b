# Does N* still fall beyond the default step budget?
family: lookup
model: 50k
measure_subtasks: false
seeds: [300]
search: {low: 500, high: 2k, limit: 64k, precision: 1.5, min_runs: 6, max_runs: 10, parallel: 1}
compare_to: longer
arms:
  alone: {train: {max_steps: 16k}}
  longer: {train: {max_steps: 64k}}
