option(TENON_LIBFUZZER "Link the fuzz targets with libFuzzer; otherwise they only replay files" OFF)
