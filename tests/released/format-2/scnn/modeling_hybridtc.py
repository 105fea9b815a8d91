import hybridtc

Model = hybridtc.architecture("scnn", package="hybridtc")
Config = Model.config_class
