from .gridworld import GridWorld as GridWorld
from .gridworld import simulate_agents as simulate_agents
from .mdp import Demonstrations as Demonstrations
from .mdp import TabularMDP as TabularMDP
from .network import RoadNetwork as RoadNetwork
from .simulate import TripSimulator as TripSimulator
from .simulate import make_city as make_city
from .trips import Trips as Trips
