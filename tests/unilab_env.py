"""A real UniLab env on the CPU: a block on a rail. It needs a peer folder on the path."""

import tempfile
from pathlib import Path

from unilab.base.entity import EntityCfg
from unilab.base.scene import SceneCfg
from unilab.envs import ManagerBasedRlEnvCfg, make_manager_based_rl_env, mdp
from unilab.managers import (
    EventTermCfg,
    ObservationGroupCfg,
    ObservationTermCfg,
    RewardTermCfg,
    TerminationTermCfg,
    UniformNoiseCfg,
)

MODEL = """
<mujoco>
  <worldbody>
    <body name="block">
      <joint name="rail" type="slide" axis="1 0 0" damping="2"/>
      <geom size="0.1" mass="0.1"/>
    </body>
  </worldbody>
  <actuator><position name="rail" joint="rail" kp="40"/></actuator>
  <keyframe><key name="home" qpos="0" ctrl="0"/></keyframe>
</mujoco>
"""


def is_far(env):
    return abs(mdp.joint_pos_rel(env)[:, 0]) > 0.3


def make(num_envs=4, **options):
    """It terminates away from the middle, times out after 5 steps, and has a noisy policy view."""
    position, velocity = (
        ObservationTermCfg(func=f) for f in (mdp.joint_pos_rel, mdp.joint_vel_rel)
    )
    noisy = ObservationTermCfg(func=mdp.joint_pos_rel, noise=UniformNoiseCfg(n_min=-1, n_max=1))
    robot = EntityCfg(root_body_name="block", joint_names=("rail",), actuator_names=("rail",))
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "rail.xml")
        model.write_text(MODEL)
        cfg = ManagerBasedRlEnvCfg(
            scene=SceneCfg(
                model_file=str(model), default_keyframe_name="home", entities={"robot": robot}
            ),
            sim_dt=0.005,
            ctrl_dt=0.02,
            max_episode_seconds=0.1,
            seed=0,
            observations={
                "policy": ObservationGroupCfg(terms={"x": noisy}, enable_corruption=True),
                "critic": ObservationGroupCfg(terms={"x": position, "v": velocity}),
            },
            critic_observation_group="critic",
            actions={
                "x": mdp.JointPositionActionCfg(entity_name="robot", actuator_names=("rail",))
            },
            events={"reset": EventTermCfg(func=mdp.reset_scene_to_default, mode="reset")},
            rewards={"smooth": RewardTermCfg(func=mdp.action_rate_l2, weight=-1.0)},
            terminations={
                "time_out": TerminationTermCfg(func=mdp.time_out, time_out=True),
                "far": TerminationTermCfg(func=is_far),
            },
            **options,
        )
        return make_manager_based_rl_env(cfg, num_envs, "mujoco")
