# Does a model that has learned two table lookups in a row manage new pairs of tables, or eight in a row?
family: lookup
model: 50k
train: {max_steps: 16k}
tune: auto
budgets: [400, 640, 1000, 1600, 4k, 16k]
tasks:
  single-lookup: {budgets: [50, 80, 125, 200]}
tests:
  new-pairs: {combinations: 0.2}
  longer: {sizes: {depth: 8}}
arms:
  alone: {}
  scratchpad: {format: scratchpad, budgets: [50, 125, 320, 1000, 4k, 16k], baseline: alone}
  # On seeds that the study does not use, `single-lookup` validated at 0.98 or more from half as many samples.
  composer: {learner: composer, subtasks: 250, budgets: [1, 2, 5, 10], seeds: 5, baseline: alone}
