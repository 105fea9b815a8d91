import hybridtc

Model = hybridtc.architecture("fcn", package="hybridtc")
Config = Model.config_class
