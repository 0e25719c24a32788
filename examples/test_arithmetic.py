"""A benchmark of your own. Run it with: pytest examples/test_arithmetic.py --bench-model NAME --bench-runs 3"""

from pytest_agentbench import Benchmark, Task, benchmark


class Arithmetic(Benchmark):
    name = "arithmetic"

    def load(self):
        for a, b in [(17, 25), (48, 76), (391, 608), (1234, 987)]:
            yield Task(id=f"{a}-plus-{b}", categories=("sums",), data={"question": f"{a} + {b}", "answer": a + b})
            yield Task(id=f"{a}-times-{b}", categories=("products",), data={"question": f"{a} * {b}", "answer": a * b})

    def predict(self, task, attempt):
        question = f"What is {task.data['question']}? Answer with the digits alone."
        return attempt.once("answer", lambda: self.model.ask(attempt, question))


@benchmark(Arithmetic)
def test_arithmetic(task, prediction):
    assert prediction.strip() == str(task.data["answer"]), f"{task.data['question']} is not {prediction!r}"
