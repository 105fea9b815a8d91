import hybridtc

Model = hybridtc.architecture("sa-sgru", package="hybridtc")
Config = Model.config_class
