"""How many samples does a model need to learn a composed task, compared with its parts?"""
