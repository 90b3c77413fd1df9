"""Simulators and Gymnasium tasks, with the containers that they fill."""

from bayesirl.data.episodes import Episodes as Episodes
from bayesirl.data.mdp import Demonstrations as Demonstrations
from bayesirl.data.mdp import TabularMDP as TabularMDP
from bayesirl.data.network import RoadNetwork as RoadNetwork
from bayesirl.data.rankings import Rankings as Rankings
from bayesirl.data.trips import Trips as Trips
from bayesirl.envs.examples import write_examples as write_examples
from bayesirl.envs.gps import simulate_gps as simulate_gps
from bayesirl.envs.gridworld import GridWorld as GridWorld
from bayesirl.envs.gridworld import simulate_agents as simulate_agents
from bayesirl.envs.osm import make_graph as make_graph
from bayesirl.envs.reward_field import RewardField as RewardField
from bayesirl.envs.simulate import TripSimulator as TripSimulator
from bayesirl.envs.simulate import make_city as make_city
from bayesirl.envs.tasks import make_task as make_task
