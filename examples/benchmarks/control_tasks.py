"""Gymnasium's control tasks, with discrete actions and with starts all over their states."""

import gymnasium
import numpy as np


class StartWithin(gymnasium.Wrapper):
    """Start each episode uniformly in a box of the environment's inner state."""

    def __init__(self, env, low, high):
        super().__init__(env)
        self.box = low, high

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        inner = self.env.unwrapped
        inner.state = inner.np_random.uniform(*self.box)
        observe = getattr(inner, "_get_ob", lambda: inner.state)
        return np.array(observe(), dtype=np.float32), {}


def make(name, **options):
    """Make an environment. The pendulum gets three torques."""
    env = gymnasium.make(name, **options)
    if name != "Pendulum-v1":
        return env
    torques = np.array([[-2.0], [0.0], [2.0]], dtype=np.float32)
    return gymnasium.wrappers.TransformAction(
        env, torques.__getitem__, gymnasium.spaces.Discrete(3)
    )


def car_from_anywhere():
    return StartWithin(make("MountainCar-v0"), [-1.2, -0.07], [0.5, 0.07])


def swing_up(states):
    """Pump the pendulum's energy, and balance it near the top."""
    cosine, sine, speed = states.T
    energy = speed**2 / 2 + 15 * (cosine - 1)
    push = np.where(cosine > 0.85, -10 * np.arctan2(sine, cosine) - 2 * speed, -energy * speed)
    return 1 + (push > 0.5) - (push < -0.5).astype(int)
