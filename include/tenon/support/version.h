#pragma once

/// The version of these headers. The build reads it from here.
#define TENON_VERSION "0.1.0"
