"""What is timed. The kernel is RBF with gamma="scale", and C is 1, unless a workload says otherwise."""

from dataclasses import dataclass, field

from benchmarks.data import Data


@dataclass(frozen=True)
class Workload:
    title: str
    data: Data
    estimator: str = "SVC"
    parameters: dict = field(default_factory=dict)
    in_means: bool = True


MAGIC, COVERTYPE = Data("magic", "std"), Data("covtype50k", "std", labels="2")
NEWS = Data("news20", "tfidf", 5000, sparse=True)
PARITY, DIGITS = Data("mnist", "pixels", 20000, labels="parity"), Data("mnist", "pixels", 20000)
CADATA, LETTER = Data("cadata", "std", labels="real"), Data("letter", "std")

TWO_CLASSES = [
    Workload("svmguide1, C=2", Data("svmguide1", "std"), parameters={"C": 2}),
    Workload("magic, C=10", MAGIC, parameters={"C": 10}),
    Workload("magic, C=1000", MAGIC, parameters={"C": 1000}),
    Workload("a9a, dense", Data("a9a")),
    Workload("ijcnn1, C=32, gamma=2", Data("ijcnn1"), parameters={"C": 32, "gamma": 2}),
    Workload("covtype50k, C=10", COVERTYPE, parameters={"C": 10}),
    Workload("electricity", Data("electricity", "std")),
    Workload("skin (not in means)", Data("skin", "std"), in_means=False),
    Workload("mnist parity, C=10", PARITY, parameters={"C": 10}),
    Workload("magic, cubic", MAGIC, parameters={"kernel": "poly", "coef0": 1}),
    Workload("heart_scale (not in means)", Data("heart_scale"), in_means=False),
]

FAMILY = [
    Workload("SVC, letter, C=10", LETTER, parameters={"C": 10}),
    Workload("SVC, mnist, C=10", DIGITS, parameters={"C": 10}),
    Workload("SVC, a9a, CSR", Data("a9a", sparse=True)),
    Workload("SVC, w8a, CSR", Data("w8a", sparse=True)),
    Workload("SVC, connect4, CSR", Data("connect4", sparse=True)),
    Workload("SVC, news20, CSR", NEWS),
    Workload("NuSVC, magic, nu=0.4", MAGIC, "NuSVC", {"nu": 0.4}),
    Workload("SVR, cadata", CADATA, "SVR"),
    Workload("NuSVR, kin40k", Data("kin40k", "std", 16000, labels="real"), "NuSVR"),
    Workload("OneClassSVM, covtype50k, nu=0.1 (not in means)", COVERTYPE, "OneClassSVM", {"nu": 0.1}, False),
]

WIDE = [
    Workload("glosses, 24 classes, C=10", Data("glosses", "unit"), parameters={"C": 10}),
    Workload("glosses parity", Data("glosses", "unit", labels="parity")),
    Workload("glosses parity, 6,000 rows", Data("glosses", "unit", 6000, labels="parity")),
    Workload("glosses, 24 classes, 2,000 rows", Data("glosses", "unit", 2000)),
    Workload("SVR, glosses parity, 6,000 rows", Data("glosses", "unit", 6000, labels="parity"), "SVR"),
    Workload("linear kernel, glosses, 6,000 rows", Data("glosses", "unit", 6000), parameters={"kernel": "linear"}),
    Workload("mnist parity, 60,000 rows, C=10", Data("mnist", "pixels", labels="parity"), parameters={"C": 10}),
    Workload("news20 parity, CSR, 6,000 rows", Data("news20", "tfidf", 6000, sparse=True, labels="parity")),
]

SMALL = [
    Workload("digits, C=10", Data("digits"), parameters={"C": 10}),
    Workload("covtype50k, 7 classes, 4,000 rows, C=10", Data("covtype50k", "std", 4000), parameters={"C": 10}),
    Workload("connect4, dense, 2,000 rows, C=10", Data("connect4", rows=2000), parameters={"C": 10}),
    Workload("letter, C=10", LETTER, parameters={"C": 10}),
    Workload("linear kernel, 100 x 20,000", Data("shifted_noise"), parameters={"kernel": "linear"}),
]

# Nothing is tuned on these: they are only run for the published figures.
HELD_OUT = [
    Workload(
        "wide: glosses, a class against the rest, 8,000 rows, C=3",
        Data("glosses", "unit", 8000, labels="2", seed=1),
        parameters={"C": 3},
    ),
    Workload(
        "wide: NuSVC, glosses parity, 4,500 rows", Data("glosses", "unit", 4500, labels="parity", seed=2), "NuSVC"
    ),
    Workload("wide: mnist, standardised, 10 classes, 5,000 rows", Data("mnist", "std", 5000, seed=3)),
    Workload("wide: 768 generated features, 8 classes, 5,000 rows", Data("topics")),
    Workload("small: letter, 2,500 rows", Data("letter", "std", 2500, seed=4)),
    Workload("small: mushrooms, dense, 3,000 rows", Data("mushrooms", rows=3000)),
    Workload("small: svmguide3, C=8", Data("svmguide3", "std"), parameters={"C": 8}),
    Workload("small: SVR, cpusmall, 2,500 rows", Data("cpusmall", "std", 2500, labels="real"), "SVR"),
    Workload("narrow: adult, 20,000 rows", Data("adult", "std", 20000)),
    Workload("narrow: SVR, cpusmall", Data("cpusmall", "std", labels="real"), "SVR"),
]

CACHED = [
    (WIDE[1], (50, 200, 1000)),
    (WIDE[6], (200, 2000)),
    (Workload("noisy waves, 400,000 rows", Data("noisy_waves")), (200,)),
]

LINEAR = [
    Workload("magic, C=10", MAGIC, parameters={"C": 10}),
    Workload("magic, raw", Data("magic")),
    Workload("adult", Data("adult", "std")),
    Workload("ijcnn1", Data("ijcnn1")),
    Workload("covtype50k", COVERTYPE),
    Workload("w8a, CSR", Data("w8a", sparse=True)),
    Workload("news20, CSR, 20 classes", Data("news20", "tfidf", sparse=True)),
    Workload("mnist parity", PARITY),
]
