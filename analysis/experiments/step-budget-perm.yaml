# Does N* still fall beyond the default step budget?
family: perm
sizes: {words: [4, 5]}
measure_subtasks: false
seeds: [300]
search: {low: 1250, high: 5k, limit: 64k, precision: 2, min_runs: 5, max_runs: 6, parallel: 1}
compare_to: longer
arms:
  alone: {train: {max_steps: 16k}}
  longer: {train: {max_steps: 64k}}
