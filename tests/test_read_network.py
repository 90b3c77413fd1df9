import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesirl.data.read_network import read_network
from bayesirl.errors import InputError
from bayesirl.report.export import to_geojson

LINKS = "link,u,v\na,A,B\nb,B,C\nc,B,D\n"


@pytest.fixture
def read(tmp_path):
    def read(links, suffix=".csv", **others):
        def save(name, text):
            (tmp_path / name).write_text(text, encoding="utf-8")
            return tmp_path / name

        paths = {name: save(f"{name}.csv", text) for name, text in others.items()}
        return read_network(save("links" + suffix, links), **paths)

    return read


def turns_of(network):
    ids = network.links.index
    return list(zip(ids[network.from_link], ids[network.to_link], strict=True))


def graphml(edges, direction="directed"):
    return f"""<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
      <key id="l" for="edge" attr.name="length"><default>9</default></key>
      <graph edgedefault="{direction}">{edges}</graph></graphml>"""


def test_ids_survive_and_attributes_are_read(read):
    network = read(
        "link,u,v,length,lanes,highway,oneway,name,geometry\n"
        "ne,007,7,10,3.0,\"['b', 'a']\",True,1,POINT\n"
        "NA,7,7975286429,,\"['1', '2']\",c,TRUE,2,POINT\n"
        '007,7,7,0,,,"[False, True]",High St,POINT\n'
    )
    expected = pd.DataFrame(
        {
            "u": ["007", "7", "7"],
            "v": ["7", "7975286429", "7"],
            "length": [10, np.nan, 0],
            "lanes": [3, 1.5, np.nan],
            "highway": ["a", "c", np.nan],
            "oneway": [1, 1, 0.5],
            "name": ["1", "2", "High St"],
        },
        index=pd.Index(["ne", "NA", "007"], name="link"),
    )
    pd.testing.assert_frame_equal(network.links, expected)
    assert turns_of(network) == [("ne", "NA"), ("ne", "007"), ("007", "NA"), ("007", "007")]


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.permutations([0.1, 0.2, 0.3, 1e9]), st.permutations(["b", "a", "c"]), st.booleans())
def test_the_order_of_a_list_does_not_matter(numbers, words, as_text):
    tags = {"width": [numbers], "highway": [words]}
    tags = {name: [str(cells[0])] for name, cells in tags.items()} if as_text else tags
    links = read_network(pd.DataFrame({"link": [1], "u": [1], "v": [2], **tags})).links
    assert links.loc["1", ["width", "highway"]].tolist() == [250000000.15, "a"]


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ("link,u,v\n", "links.csv: there are no rows"),
        ("link,length\na,1\n", "no column named 'u'"),
        (LINKS + "a,C,D\n", "links.csv, row 5: link 'a' is already used by row 2"),
        (LINKS + ",C,D\n", "row 5: link is blank"),
        ("link,u,v,length\n-,-,-,-\na,A,B,1\n", "row 2: link '-' is not an id"),
        (LINKS + "d,C,\n", "row 5: v is blank"),
        ("link,u,v,length\na,A,B,far\n", "row 2: length 'far' is not a plain"),
        ("link,u,v,length\na,A,B,1\nb,B,C,inf\n", "row 3: length 'inf'"),
        ("link,u,v,travel_time\na,A,B,1\nb,B,C,-2\n", "row 3: travel_time '-2' is negative"),
        ("link,u,v,toll\na,A,B,1\nb,B,C,free\nc,C,D,2\n", "row 3: toll 'free' .* of numbers"),
        ('link,u,v,flow\na,A,B,"1,234.5"\nb,B,C,"2,000.5"\n', "row 2: flow '1,234.5'"),
    ],
)
def test_faults_in_links_are_named(read, links, message):
    with pytest.raises(InputError, match=message):
        read(links)


def test_a_word_that_openstreetmap_allows_is_missing_with_a_warning(read, caplog):
    network = read("link,u,v,maxspeed\na,A,B,30\nb,B,C,signals\nc,C,D,50\n")
    np.testing.assert_array_equal(network.links["maxspeed"], [30, np.nan, 50])
    assert "row 3: maxspeed 'signals'" in caplog.text


def test_listed_turns_need_no_nodes(read):
    network = read("link\na\nb\nc\n", turns="From Link,To Link,angle\nb,c,\na,b,-1.5\na,b,-1.5\n")
    assert turns_of(network) == [("a", "b"), ("b", "c")]
    np.testing.assert_array_equal(network.turns["angle"], [-1.5, np.nan])
    assert list(network.links) == []


def test_listed_turns_ban_the_others(read):
    assert turns_of(read(LINKS, turns="from_link,to_link\na,c\n")) == [("a", "c")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,z,0", "turns.csv, row 3: to_link 'z' is not in the network"),
        ("b,c,0", "row 3: to_link 'c' does not start at the node where from_link ends"),
        ("a,b,2", "row 3: an earlier row has the same from_link and to_link"),
        ("a,c,left", "row 3: angle 'left'"),
    ],
)
def test_faults_in_turns_are_named(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(LINKS, turns=f"from_link,to_link,angle\na,b,1\n{rows}\n")


def test_nodes_may_be_incomplete_or_spare(read):
    nodes = read(LINKS, nodes="node,x,y\nA,1,2\nA,1,2\nB,,\nC,3,4\nZ,5,6\n").nodes
    assert nodes.to_dict("index") == {"A": {"x": 1, "y": 2}, "C": {"x": 3, "y": 4}}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Z,1,2", "nodes.csv: no node .* such as 'A'"),
        ("A,1,2\nA,1,3", "row 3: an earlier row has the same node"),
        ("A,1,north", "row 2: y 'north'"),
    ],
)
def test_faults_in_nodes_are_named(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(LINKS, nodes=f"node,x,y\n{rows}\n")


def test_nodes_are_not_ignored_when_links_have_no_ends(read):
    with pytest.raises(InputError, match="links have no u and v"):
        read("link\na\nb\n", turns="from_link,to_link\na,b\n", nodes="node,x,y\nA,1,2\n")


@pytest.mark.parametrize("form", ["graph", "g.graphml", "g.graphml.gz"])
def test_parallel_edges_a_lone_key_and_a_loop_are_all_kept(tmp_path, form):
    graph = nx.MultiDiGraph()
    graph.add_node(1, x="0.5", y="2")
    edges = [(1, 2, 0), (1, 2, 1), (1, 2, 2), (2, 3, 1), (3, 3, 0)]
    for length, edge in enumerate(edges):
        graph.add_edge(*edge, length=str(length), oneway=True)
    if form != "graph":
        nx.write_graphml(graph, tmp_path / form)
    network = read_network(graph if form == "graph" else tmp_path / form)
    lengths = {"1-2-0": 0, "1-2-1": 1, "1-2-2": 2, "2-3-1": 3, "3-3-0": 4}
    assert network.links["length"].to_dict() == lengths
    assert list(network.links) == ["u", "v", "length", "oneway"]
    assert list(network.links["oneway"]) == [1.0] * 5
    assert network.nodes.to_dict("index") == {"1": {"x": 0.5, "y": 2}}


def test_graphml_keys_stay_as_typed_and_defaults_apply(read):
    edges = """<edge source="07" target="7" id="1"><data key="l">2</data></edge>
        <edge source="07" target="7" id="01"/>
        <edge source="7" target="8"/><edge source="7" target="8"/>"""
    lengths = read(graphml(edges), ".graphml").links["length"]
    assert lengths.to_dict() == {"07-7-1": 2, "07-7-01": 9, "7-8-0": 9, "7-8-1": 9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (graphml('<edge source="a" target="b" id="0"/>' * 2), "link 'a-b-0' is already used"),
        (graphml('<edge source="a" target="b"><data key="l">-1</data></edge>'), "edge a-b-0: len"),
        (graphml(""), "links.graphml: there are no edges"),
        (graphml("<edge>"), "not well-formed GraphML: .*line 3"),
        ("<osm/>", "expected GraphML"),
    ],
)
def test_faults_in_graphml_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, ".graphml")


def test_undirected_edges_give_both_directions(read):
    text = graphml('<edge source="1" target="2"/><edge source="2" target="2"/>', "undirected")
    graphs = [kind([(1, 2), (2, 2)]) for kind in (nx.Graph, nx.MultiGraph)]
    for network in [read(text, ".graphml"), *map(read_network, graphs)]:
        assert list(network.links.index) == ["1-2-0", "2-1-0", "2-2-0"]
        assert network.nodes is None
    assert list(read_network(nx.DiGraph([(1, 2)])).links.index) == ["1-2-0"]


def test_osmnx_frames_are_read_as_they_are():
    edges = pd.DataFrame({"u": [1, 1], "v": [2, 2], "key": [0, 1], "osmid": [[4, 6], 7]})
    nodes = pd.DataFrame({"osmid": [1], "y": [2.0], "x": [3.0]}).set_index("osmid")
    network = read_network(edges.set_index(["u", "v", "key"]), nodes=nodes)
    assert network.links["osmid"].to_dict() == {"1-2-0": "[4, 6]", "1-2-1": "7"}
    assert network.nodes.to_dict("index") == {"1": {"x": 3, "y": 2}}


def test_speeds_and_widths_are_numbers_in_one_unit(read, caplog):
    speeds = ["25 mph", "50", "RO:urban", "30;50", "['20 mph', 'walk']", "60 km/h", "none"]
    rows = [
        f'{i},{i},{i + 1},"{speed}",{"10 ft" if i else "3.5 m"}' for i, speed in enumerate(speeds)
    ]
    links = read("\n".join(["link,u,v,maxspeed,width", *rows])).links
    np.testing.assert_allclose(links["maxspeed"], [40.2336, 50, np.nan, 40, 32.18688, 60, np.nan])
    assert list(links["width"][:2]) == pytest.approx([3.5, 3.048])
    assert "row 4: maxspeed 'RO:urban' is not a number; 2 such" in caplog.text


def test_a_column_that_names_its_unit_keeps_it(read):
    links = read("link,u,v,maxspeed_mph\na,A,B,25 mph\nb,B,C,25\nc,C,D,100 km/h\n").links
    assert list(links["maxspeed_mph"]) == pytest.approx([25, 25, 62.137], abs=1e-3)


def test_numbers_that_only_name_a_road_are_text(read):
    links = read(
        "link,u,v,u_original,osm_way,route_no\na,A,B,1,9007199254740993,7\nb,B,C,2,3,8"
    ).links
    assert list(links.loc["a"])[2:] == ["1", "9007199254740993", "7"]


def test_other_columns_of_the_nodes_are_named_as_ignored(read, caplog):
    network = read(LINKS, nodes="id,lon,lat,signal\nA,1,2,1\n")
    assert "ignoring the column(s) 'signal'\n" in caplog.text
    assert network.nodes.loc["A"].to_dict() == {"x": 1, "y": 2}


def test_labels_are_exported_as_typed(read):
    network = read(
        "link,u,v,osmid,way_id,zip,tract,serial\n"
        'a,A,B,"[11, 14]",9007199254740993,02134,007,9007199254740993\n'
        "b,B,A,12,,94110,12,9007199254740995\n",
        nodes="node,x,y\nA,1,2\nB,1,3\n",
    )
    first, second = (f["properties"] for f in to_geojson(network, network.links[[]])["features"])
    big = "9007199254740993"
    assert list(first.values())[3:] == ["[11, 14]", big, "02134", "007", big]
    assert list(second.values())[3:6] == ["12", None, "94110"]


def test_ids_that_look_alike_join_across_columns_and_files(read):
    network = read("link,u,v\nRu\xe9 A,x,Caf\xe9\nb,Cafe\u0301,y\n", nodes="node,x,y\nCaf\xe9,1,2")
    assert turns_of(network) == [("Ru\xe9 A", "b")] and list(network.nodes.index) == ["Cafe\u0301"]
    assert network.position("Rue\u0301\xa0A") == 0
