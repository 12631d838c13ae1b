{
 "family": "hss",
 "budgets": [
  64
 ],
 "seeds": 1,
 "model": {
  "width": 8,
  "layers": 1,
  "heads": 2,
  "feed_forward": 16
 },
 "data": {
  "validation_size": 40,
  "test_size": 50
 },
 "train": {
  "steps": 24,
  "batch_size": 8,
  "eval_every": 8,
  "warmup_steps": 2
 },
 "arms": {
  "alone": {},
  "heads": {
   "model": {
    "aux_heads": true
   }
  },
  "adamw": {
   "train": {
    "optimizer": "adamw"
   },
   "baseline": "alone"
  },
  "climber": {
   "learner": "climber",
   "budgets": [
    16
   ]
  }
 }
}
