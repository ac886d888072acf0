"""Serve moves back on real Ray, and the workers whose work would be harmed stay."""

import pytest

from scalegate.autoscaler.seams.drains import SERVE_MOVES_FROM
from tests.support.streams import on_spot, returns_of, run, see_at_rest, stage_with_controller, states  # noqa: F401

pytestmark = pytest.mark.live_ray

SERVE = """
    import requests
    from ray import serve

    @serve.deployment(ray_actor_options={"num_cpus": 1})
    def where():
        time.sleep(0.2)
        return os.environ["RAY_NODE_TYPE_NAME"]

    def ask():
        answer = requests.get("http://127.0.0.1:8000/", timeout=30)
        answer.raise_for_status()
        done.append(answer.text)

    serve.start(proxy_location="EveryNode")
    serve.run(where.bind())
    forever(ask), forever(ask)
"""


def test_serve_moves_with_no_failed_request_or_stays_on_a_ray_that_cannot(scene, stage):
    driver = on_spot(stage, 1, env={"RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "1"})
    run(driver, SERVE)
    stage.wait_for(lambda: driver.evaluate("done[-1:]") == ["spot"], "an answer")
    scene.set_quota("reserved", 1)
    if tuple(map(int, driver.evaluate("ray.__version__").split(".")[:2])) >= SERVE_MOVES_FROM:
        see_at_rest(stage, reserved=1)
        driver.evaluate("done.clear()")
        stage.wait_for(lambda: driver.evaluate("done[-1:]") == ["reserved"], "an answer from reserved")
    else:
        stage.wait_for(lambda: any("Serve" in each.detail for each in returns_of(scene).waiting), "a reason")
        scene.holds(lambda: scene.admitted() == {"spot": 1}, 8, "the worker")
    assert driver.evaluate("failures") == []


STATEFUL = """
    from ray.train import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    @ray.remote(num_cpus=1)
    class Counter:
        count = 0

        def add(self):
            self.count += 1
            return self.count

    @ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})
    class Board:
        starts, is_over = (), False

        def start(self, name):
            self.starts += (name,)

        def end(self):
            self.is_over = True

        def read(self):
            return sorted(self.starts), self.is_over

    def work(name, board):
        ray.get(board.start.remote(name))
        while not ray.get(board.read.remote())[1]:
            time.sleep(0.5)

    board, counter = Board.remote(), Counter.remote()
    ray.get(counter.add.remote())
    gang = ray.util.placement_group([{"CPU": 1}])
    gang.wait(60)

    class Pooled:
        def __call__(self, row):
            work("data", board)
            return row

    def pool():
        one = ray.data.ActorPoolStrategy(size=1)
        return ray.data.from_items([{"n": 1}]).map(Pooled, compute=one, num_cpus=1).take_all()

    def train():
        place = RunConfig(storage_path="/tmp/ray/train")
        one = ScalingConfig(num_workers=1)
        trainer = DataParallelTrainer(lambda: work("train", board), scaling_config=one, run_config=place)
        return trainer.fit().error

    import concurrent.futures
    threads = concurrent.futures.ThreadPoolExecutor()
    runs = [threads.submit(pool), threads.submit(train)]

    def starts():
        for each in runs:
            assert not each.done(), each.result()
        return ray.get(board.read.remote())[0]
"""


def test_actors_bundles_data_and_train_stay_unharmed(scene, stage):
    def reasons():
        return sorted(each.detail for each in returns_of(scene).waiting if each.state == "held")

    driver = on_spot(stage, 4)
    run(driver, STATEFUL)
    stage.wait_for(lambda: driver.evaluate("starts()") == ["data", "train"], "Data and Train to run")
    before = {pod["metadata"]["name"] for pod in scene.pods()}
    scene.set_quota("reserved", 4)
    stage.wait_for(lambda: len(reasons()) == 4, "a reason for each worker")
    scene.holds(lambda: {pod["metadata"]["name"] for pod in scene.pods()} == before, 8, "every worker")
    assert (states(scene), scene.replicas()["reserved"]) == ([], 0)
    assert reasons().count("it holds a bundle of a placement group") == 2, reasons()

    in_gang = "ray.get(task.options(scheduling_strategy=PlacementGroupSchedulingStrategy(gang)).remote())[0]"
    assert driver.evaluate(f"ray.get(counter.add.remote()), {in_gang}, starts()") == [
        2,
        "spot",
        ["data", "train"],
    ]
    assert driver.evaluate("board.end.remote() and [each.result(60) for each in runs]") == [[{"n": 1}], None]
