"""The classes that a saved forecaster holds, each with the fields that are stored."""

from jaxproc._core.model_files.schema import Schema, Schemas, stored
from jaxproc.graphgru._data.preprocessing import Preprocessor, Scaling
from jaxproc.graphgru._data.seasons import Cycle
from jaxproc.graphgru._data.series import Layout, Series
from jaxproc.graphgru._data.timeline import Timeline
from jaxproc.graphgru._estimators.fitting import Checkpoint, Config
from jaxproc.graphgru._model.network import Design

SCHEMAS: Schemas = {
    "Checkpoint": Schema(Checkpoint, stored("weights shrinkage step checks")),
    "Config": Schema(Config, stored("window horizon design coords adjacency settings")),
    "Cycle": Schema(Cycle, stored("period slot half_width weekends_apart")),
    "Design": Schema(Design, stored("hidden_size num_layers edges edge_size loss quantiles")),
    "Layout": Schema(Layout, stored("library time station indexed dates_only flat")),
    "Preprocessor": Schema(Preprocessor, stored("n_training scaling covariate_scaling cycles seasons offsets")),
    "Scaling": Schema(Scaling, stored("mean std never_negative constant")),
    "Series": Schema(Series, stored("values timeline first stations variables layout")),
    "Timeline": Schema(Timeline, stored("unit origin step offset zone")),
}
