"""What the formats that keep steps in Parquet files share."""

from recorder.core.extras import require

require("pyarrow", "parquet")
