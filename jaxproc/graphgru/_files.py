"""What a saved forecaster holds: its settings, its weights, and the series that backtests and warm starts build on."""

from jaxproc._core.model_files.codec import Kind
from jaxproc.graphgru._forecaster import Forecaster
from jaxproc.graphgru._graphs import Dense, EdgeList, Neighbours
from jaxproc.graphgru._network import Design
from jaxproc.graphgru._plan import Plan
from jaxproc.graphgru._preparation import Preparation
from jaxproc.graphgru._record import Record
from jaxproc.graphgru._run import Run
from jaxproc.graphgru._scaling import Scaling
from jaxproc.graphgru._seasons import Cycle
from jaxproc.graphgru._series import Layout, Series
from jaxproc.graphgru._timeline import Timeline

KINDS = {
    "Forecaster": Kind(Forecaster),
    "Cycle": Kind(Cycle),
    "Dense": Kind(Dense),
    "Design": Kind(Design),
    "EdgeList": Kind(EdgeList),
    "Layout": Kind(Layout),
    "Neighbours": Kind(Neighbours),
    "Plan": Kind(Plan),
    "Preparation": Kind(Preparation),
    "Record": Kind(Record),
    "Run": Kind(Run),
    "Scaling": Kind(Scaling),
    "Series": Kind(Series),
    "Timeline": Kind(Timeline),
}
