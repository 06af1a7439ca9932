#include "model/event.h"

DEFINE_SCHEMA(EVENT_MEASUREMENT, measurement, {"name", FIELD_STRING}, {"kind", FIELD_STRING},
              {"unit", FIELD_STRING}, {"amount", FIELD_REAL}, {"size", FIELD_REAL});
