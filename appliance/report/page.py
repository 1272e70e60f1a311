"""report.html: one page with its pictures inside it, and no script."""

from base64 import b64encode
from functools import cache
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL.Image import Image

from appliance.landmarks.points import spoken
from appliance.outbox.result import Result
from appliance.render.views import Pictures
from appliance.report.evidence import Evidence
from appliance.report.verdict import Verdict

JPEG_QUALITY = 88


def report_page(identity: dict[str, str], result: Result, verdict: Verdict, evidence: Evidence, views: Pictures) -> str:
    return _template().render(identity=identity, result=result, verdict=verdict, evidence=evidence, views=views)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("appliance.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(inline=_inline, spoken=spoken)
    return environment.get_template("report.html")


def _inline(picture: Image) -> str:
    file = BytesIO()
    picture.save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")  # or thin coloured lines bleed
    return f"data:image/jpeg;base64,{b64encode(file.getbuffer()).decode()}"
