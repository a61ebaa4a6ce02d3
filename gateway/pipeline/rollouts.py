class Rollouts:
    pass
