# How PEN's N* grows with the hops, at one length of input. It uses a scratchpad, since direct training did not
# learn three hops from plentiful data within a fixed step limit.
family: pen
measure_subtasks: false
sizes: {pairs: 8}
train: {steps: 3000, eval_every: 250}
search: {low: 100, high: 8k, limit: 32k, max_runs: 8}
arms:
  scratchpad: {format: scratchpad}
axes:
  sizes.hops: [1, 2, 3]
